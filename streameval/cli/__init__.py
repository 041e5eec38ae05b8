"""Private. The command. Each subcommand imports the library only when it runs."""
