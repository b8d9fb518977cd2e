from layerproof.cli import main

main()
