"""Questions, preference pairs and answers, from files and from the Hub."""
