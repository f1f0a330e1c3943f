from ids_daemon.cli.main import main

main()
