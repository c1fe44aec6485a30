from hidemk_cli.commands.main import main

main()
