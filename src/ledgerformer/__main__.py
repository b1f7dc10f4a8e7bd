from ledgerformer.cli import main

main()
