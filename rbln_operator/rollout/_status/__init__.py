"""What the engine tells of a rollout: statuses, metrics, and answers for the commands."""
