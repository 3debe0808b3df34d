"""Starts Jobs on a cron schedule. Besides the library, it needs cronsim."""
