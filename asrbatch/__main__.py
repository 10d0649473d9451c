from asrbatch.cli import main

raise SystemExit(main())
