#!/usr/bin/env bash
# avx_stays_in_its_targets.sh LIBRARY: only functions in a Highway target's namespace use AVX, since
# any other may run on a CPU that lacks it.
set -euo pipefail
objdump --disassemble --demangle --no-show-raw-insn "$1" | awk '
  /^[0-9a-f]+ </ { name = $0 }
  $2 ~ /^v/ { if (name ~ /N_AVX/) ++expected; else if (!leaks[name]++) print name }
  END { exit !expected || length(leaks) }'
