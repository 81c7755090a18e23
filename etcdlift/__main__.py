from etcdlift.cli.main import run

run()
