#!/bin/sh
# Checks each GPU's logits against the expected ones, and then benchmarks it.
#   ./check.sh [DEVICE...]    by default, every real GPU
# BENCH replaces the arguments of `lathe-run bench`, such as "my.lathe -p 512 -n 128".
set -u
cd "$(dirname "$0")" || exit 1
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
# With no cached verdicts, every kernel is run beside its twin.
export LATHE_CACHE_DIR="$work/cache" LC_ALL=C

run() { LD_LIBRARY_PATH="$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ./lathe-run "$@"; }
floats() { od -An -v -tf4 -w4 -j128 "$1"; }

# compare EXPECTED ACTUAL LIMIT: by the error's root mean square, over that of the logits.
compare() {
  floats "$1" >"$work/expected"
  floats "$2" | paste "$work/expected" - | awk -v limit="$3" '
    NF != 2 || /nan|inf/ { broken = 1 }
    { errors += ($1 - $2) ^ 2; squares += $1 ^ 2 }
    END {
      error = sqrt(errors / squares)
      printf "  error %.2g, limit %.2g\n", error, limit
      exit broken || !(error <= limit)
    }'
}

# check DEVICE MODEL PROMPT_TOKENS LIMIT
check() {
  on="models/$2.lathe --device $1 --strict"
  # shellcheck disable=SC2086
  run logits $on --tokens @tokens --prompt-tokens "$3" -o "$work/logits.npy" &&
    compare "models/$2.npy" "$work/logits.npy" "$4" &&
    run $on --tokens 1,2,3 -n 4 --temp 0 >"$work/fused" &&
    run $on --tokens 1,2,3 -n 4 --temp 1 --top-k 1 >"$work/logits" &&
    [ "$(cat "$work/fused")" = "$(cat "$work/logits")" ]
}

run devices >"$work/devices" || exit 1
cat "$work/devices"
# shellcheck disable=SC2046
[ $# -gt 0 ] || set -- $(awk '/ free of / && !/\(software\)/ { print $1 }' "$work/devices")
[ $# -gt 0 ] || { echo "FAILED: there is no GPU to check"; exit 1; }

status=0
for device; do
  while read -r model prompt limit; do
    echo "== $device: $model"
    check "$device" "$model" "$prompt" "$limit" </dev/null || { echo "FAILED: $device: $model"; status=1; }
  done <checks
  echo "== $device: benchmark"
  # shellcheck disable=SC2086
  run bench ${BENCH:-models/bench.lathe} --device "$device" || { echo "FAILED: $device: benchmark"; status=1; }
done
[ $status = 1 ] || echo "PASSED: $*"
exit $status
