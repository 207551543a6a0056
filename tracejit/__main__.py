"""`python -m tracejit` is the command line."""

import sys

from tracejit.cli import main

sys.exit(main())
