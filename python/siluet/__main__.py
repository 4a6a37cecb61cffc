import sys

from siluet.cli import main

sys.exit(main())
