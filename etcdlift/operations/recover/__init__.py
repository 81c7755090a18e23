"""The `recover` command: a working cluster from the data of one survivor."""
