from xprobe.cli import main

main()
