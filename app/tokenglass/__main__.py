from tokenglass.cli.main import main

raise SystemExit(main())
