"""ManiSkill's tasks."""
