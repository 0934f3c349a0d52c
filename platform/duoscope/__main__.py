from duoscope.cli.main import main

main()
