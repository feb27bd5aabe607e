from traceprism.cli.main import main

main()
