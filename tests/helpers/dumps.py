"""Reads the text of `lathe inspect --stage`."""

import re


def labels(text):
    return re.findall(r' loc\("(.*)"\)$', text, re.MULTILINE)


def unlabelled(text):
    """The lines of ops that compute or hold something, and do not say for which part."""
    exempt = r"module|func\.func|plan\.phase|return|kernel\.yield|\^bb|%\w+ = plan\.port|//"
    ends = [line for line in text.splitlines() if not line.endswith("{")]
    return [
        line
        for line in ends
        if line not in ("}", "  }") and not re.match(exempt, line.strip()) and not labels(line)
    ]
