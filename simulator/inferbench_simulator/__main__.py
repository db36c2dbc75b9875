from inferbench_simulator.command import main

main()
