"""`python -m safebo` is the `safebo` command."""

from safebo.cli import main

raise SystemExit(main())
