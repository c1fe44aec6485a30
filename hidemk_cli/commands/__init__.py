"""One thin click file per subcommand."""
