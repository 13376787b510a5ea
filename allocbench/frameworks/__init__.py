"""What each framework can deploy, how that is configured, and what to beware of."""
