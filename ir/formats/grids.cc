// The codebooks of ggml's IQ types are selections that no formula gives, and files do not hold
// them. This data comes from the gguf package: MIT License, Copyright (c) 2023 Georgi Gerganov.
#include "ir/formats/grids.h"

#include <string_view>

namespace lathe {
namespace {

// An entry is a number of `span` digits, the first one lowest. The text goes up through all such
// numbers: a letter passes over 0 to 25 of them and takes the next, and a dash passes over 26.
Grid Expand(int span, int base, std::string_view text) {
  Grid grid{span};
  int number = 0;
  for (const char c : text) {
    if (c == '-') number += 26;
    if (c < 'a') continue;
    number += c - 'a';
    for (int i = 0, rest = number++; i < span; ++i, rest /= base)
      grid.digits.push_back(rest % base);
  }
  return grid;
}

}  // namespace

Grid Iq1Grid() {
  return Expand(8, 3, R"(
abbbbbcebdbefbbhebdbeebdbdafbbbaefdbdbdbbbagfbbhebdbeebdbeffedbbdbbccbbdbkbbhfffddaofffbaahbbhbd
daabaabbbbbbbicbbbbaabndlbfbbbcadbffbdkbdbeebdbefdhebdbeebdbefbdeafhacfbdlbbbfebdbeebdbeffccebbb
beebdbjabdeafbfdbdbaclbbecfbbbbbbbdbdfdaaaaaabbdhhbfbpbbheebdbbbdbhfbbhfdbeabacdecaabbbaabdbbfdb
cabaabbacdbdbbaabbbbbbbbaaeaaaababbaabbbaabbaabaabaabbfbaahaabbddbaabbbcaaacbabaafccbhdldhfbbbbd
bbaabbbffbjnbbdbcgaabdbaabaaddhcabbddbiggbgbbbbbbddbffdcjbdbeebbbbeffccebdbeebbbbefbdfgadfbbbbaa
heebffebbcebdbefdbffebbcebdbehbbfhaabdbbbfhfbdcclfffbdbdbacdbbjbcabbbbbbfebeffffeafebdhjbdbeebdb
efbjebdbjbdbhcbdfjbdbfbbbfeebeaebdbjbdbefdbfebdbeebdbefdhldbbbbbbpdcddabbbdbaabbdbfbbbbaabaebbbb
bdbbeaakfbbhfjbdddiejflcifbbbbaaeabbbbdbbbbeafcabdbbaabbddbbaabbabaaaacbaabdaabdbaabaebbbcceabbb
bdbbbbcaababdbbdcddafbbhfcdegebdbdbbbffbbbffcacacabdbbdddbaaaabbbbacfbdbaadbbbppbbfbbddnjfbaabdb
dbbdbdbdbaabfbhbfbcadbfbaabbaaaabdaabbbaabbaaaaaaaabbaabdbfbaabbddbdfbdbbhbdbbaabdbiebbcadiafbaa
aaccbbbbaabaaabaaaaabaaaabbfbbbaabcbadbaaaabbaaaaababbaabbaaaaaaabaaaaaaaaaabaaaaabbacaaabaaaacb
aabbaaabaacbababaaaaaaaccaaaaaaaaaaaaabbacdbaaaabcdcbaaaeaabbdbdgebbbbaaaabbaagebbbbdfcabdbbaabf
fbaabbaaaaaaaabbaabccccbaaaafhcgdadabfbaccaaadbbbbgcbaabblhbbfhfdaabbbbbcmhfbbbdbfacbfcccabfacde
cbfdbldbkadhaacmfdhoabacbdbbbbbbbbaabaabbhacbbaaaabbbdfbbbcabnaabbabaabcbaabgbabcabacbaaeefeeaab
dbbbbaaabadbcbbddbaabcbcobffjbdbfffehebfdfbbbbacaadbaabbddcaeefbacldambdbdbbdacggcbfdbdbjbdbeeab
bbfebdbeebdbefbbbffbdbbbaaaebbfcebbfebdbeebdbkbdfebdbeebdbmdlbgcdbbdndlfdbdfbbacbdbaabaeaabbbbbb
bbbhndbffbdaadcabdcefgdfbdbeebdbbcfbdfcbbdbeebdbeaebbhfbbbbbbdbbjjbfebdbeebdbefbbmbdbeebdbefdaaf
fdbfbbhaefbbbffbbbbdbbbbbbbdeabaabdbhbfbbdbbbffbdfhbbbbbbhbfhbkcbbddbhdhbbaaaabaabhbfaabdfbdbbaa
baabcccabbaabbaaaaaaaabbaabccbdaaaabaabbbbbbfdcbebfbacababfbeadacaahbbfjbffddbbacdaifdbfhbbbbbbb
aabbdbbbbbbaabdbacbbfbbdbdhiihbbbdbdlfbaambdbeebdbefbbbkbdbeebdbeccbbbaobccbbbbjebcbmdbagddbefdb
febdbeebdbqffbfcabbbcaaaf-bbbbbbhbdbfbaabfdbbaabdbbpfdcbchbccbaacblddabcbbdbdbjbdbkbbbkbdbeebdbe
hdccfhddbdbkembdbjbdbkbbmbdbeebdb)");
}

Grid Iq2XxsGrid() {
  return Expand(8, 3, R"(
abbbbbbfbdbbbffdbfbflhbfdn-dllbr-jzbfjbfbdljbflfbdlntbjxbr-drfdbfldbfbvxx--dj--rbfjhrlfdnflrhj-v
j-xfldlt-p-f-hn--pbfr-bzd--p-t-rbfvphb-xh-vb---bbfrn-n-bt---rxl-v----v-zbffdbffhdjbfrr-bhdxhxhj-
dfl-jpvj--h---dbfrd-x-pdj--d-frfdfb-jfxz-t--r---bbx--v-l-pjf-f--h--h--zfrx-d-n--d-d-jd---hb-t---
--d--------fbft-b-bll--l--tbfdnr-j-f-hvtr-l---d---j--vflf-tv-n--f-xtj---j------x-r-----p-hv-d--v
---r----------d-v)");
}

Grid Iq2XsGrid() {
  return Expand(8, 3, R"(
abbbbbbbbbbbbdbbbbbbbdbfbbbdbdbjbbbbbbbbbbfbbbdbffdbfrbbbdbfjbfdnhtbbbbbbbdbfbbbdbbdjbfrbbbdbfjb
fjh-bbfndb-bxbbbbbbfdfbfflrhbbfr-bftrf-rdjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrlbnbbdrr-jbbbdbfjbdblf-
bbfr--blv-vbfbpltvd-t--p-pbbbbbbbfjbfrrjbfrfp-ft-hxdbfpb--b-bj-flp--hdfbjvtn--flxl-ldbtbbbbbbbdb
fbbbbbbfdfbfrbbbdbfjbfrdphbfbnb--bbbbdbdbjbfrlpbflf-rjhvf-tbfrdhh-hjtfp-f--zbbbdbffdbfr-bbfdnb-z
-d-xbbfjhrjrhf-vf-n-fvhlph-h-bjb----fxbfrlhltb---xn-dpn--xrd-r---j-z-x--l-hh-hbbbdbfhbbfrbvbbbbd
rjf-lr-jbpfdbfbbnrpt-d-tt-l-bfpvjbvh---r-hfhjdbfrnpxt-b--vttdzff--l-lb-r---l-n-l--h-f-jbdbjh-t-t
f-hdbdt-br-j-n-----nttjbd-vff--bb-tb-lp)");
}

Grid Iq2SGrid() {
  return Expand(8, 3, R"(
abbbbbbbbbbbbdbbbbbbbdbbbbbbbdbfddbbbbbbbbdbfbbbdbbbbdbdbfbbfbfbbbdbfhbbbbbdndddhhbbbbbbbdbbbbbb
bbbbbbbbbfbbbbdbdbfbbbbbbbbbdbdbbbbbbbdbfbbbdbfjbbbbdndbdbfjbfrbbbdbbbbddbbbbbbbbdbfdhnbbfbbbdhd
bdbfjhrjbhdbj-hlbbbbbbbdbbdbbbdbbbbbbbdbbddbdbfbbbbbbbbbbbbdbbbbbbbdbfbbbdbpbdbdfbfdfbpbfrbbbdbb
bbdbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfjbfrdbdbfjbfrzbbbbbdbdhbbbdbfjbxbbbdbfjbfpvjfrn-nbbbdbbbbd
dbbfbbhfhdnbbfbbfhbbfbfjbfrhldbdfxbpdbbbbdbdbfbbbdbfjbfrdbdbfjbfnd-bbfrp-ldfbpbfzrbbf--fvl-blbtb
bbbbbbbbbbdbbbbbbbbbbbfbfdbdbfbbbdbbbbbbfbbbbbbbdbfbbbdbfjbfbbbffdbdbfjbxbbbbbbbbbbbbdbbbbbbbdbf
bbbdbfjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrvfbdbbbbdbfbbbdbflfrbbbdbfjbfrnnbfr--bbbbdbbbbbbbdbbbbbbbd
bfbbbdbpbbbbbbbdbfbbbdbfjbfrdbdbfjbfpb-bbbbbbbbdbfbbbdbfjbfrbbbdbfjbfr-bbfnd--bbbbdbfjbfhj-bbfr-
-bp-ptdbbdbbbdbfdbdbflfrbbbdbfjbfrpnfrn-fhdbdbfjbfr-bbfrhpnp--npbf-ntlz---f-rhbbbdbdbdfbfbbbdhdf
bpbdbbbbdbfbbbdbpbfpbddbbpbf-tbbbbbbbdhbbbdbfjbfrbbbdbfjbfrhtbfpb--bdfbpbf-lhbxv-zvblrhbdbbbbffb
bbdbfjbfrdfbpbfh-lbfr-xdbbbdbfjbfrnnbfr-pdh-fp-hbfnd-zb-hd----brdddhfbbf-lf-bv-hfldb-ddbpdbfr-hn
fp---x-zp-x-tt-bbjbd-jt)");
}

Grid Iq3XxsGrid() {
  return Expand(4, 8, R"(
abbebdabgiybdbebgdcbgklhbbegbgbdjfndfabk-isteklbdfsp-ywtdbunpbebgbebbkaxbggb-ubebgg-hfbnimpkd-i-
ndrsl--yn-fbgbebdci-ebbcbgg-adahbgfabmamtgd-rd-gnxtj-a--qbkw-bgbgbumefbnikb-abemupor--iosffl-a-e
ru-nutknbld--ytoapfq-d-e-kk-gnu--ycbn-xwwhfpw-en-fh-o-ckd-ihw---a-rn-xpbn-c-f-d-k-jf--r-g-k-w-nn
-xbbarp-rj-p-aevmnu-gp-ebr--p)");
}

Grid Iq3SGrid() {
  return Expand(4, 8, R"(
aaacbaaabbbadfebcbbbebgccaaabdadccdbdgmdefadbacccdcdfcbbbmchfdcbgbcfdbmbdckdbcffcfojblbdefdboekc
bnqogbblbdemdtaabdabbbabgcbnbcifabcbdegcfgbnfbjcbadffcjcjgccacffadeqfkbebmbgdbdugcfgbo-mdcmb-abe
bgldqfhabbbabbbcbdabgbbcbmacbcbfcdccdcfgxccjbegbjdjcdbcdibebgfnkficgcdycgeimakmhbej-bdtdmbkezgbb
bcgbbebcbjfhbbgebmpjdbjfjblygdebdaibdfnhfedgqfdmgbkejjmss-fbmbk-idffdccggpjebbgfeffdtbeedjeocfle
bebgd-ibrkaylbj-gyqtxekkfyfdfndcclfebbegi-ffijefmweaomelffcljl-jlsb--c-fbn--cbblbuppg-cvrfkefhle
o--anoncytu-a-ob--adciblblfpgkob-bcdfcgqyxcnvdfex-pp-fw-m)");
}

}  // namespace lathe
