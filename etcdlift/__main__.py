from etcdlift.cli.main import main

raise SystemExit(main())
