"""What several suites share: models, playback, serving, routes and growth."""
