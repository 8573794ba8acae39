"""The subcommands of `evalkit`. Each imports what it needs when it runs."""
