"""`python -m unfunnel`."""

import sys

from unfunnel.cli import main

sys.exit(main())
