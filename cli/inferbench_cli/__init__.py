"""This package is the `inferbench` command.

Each layer may import only those below it:

    main commands                              parse the options, and print
    comparing doctor export importing listing  do the work of one command each
    notebook quick rehearsal trend watching
    formats local plan report sources          do work that several commands share
    inputs study                               read a manifest; hold the results that are reported
    layouts terminal_text yaml_text            put values into words, for a terminal, and as YAML

It may import every other package of inferbench.
"""

DISTRIBUTION = "inference-benchmark-operator"
