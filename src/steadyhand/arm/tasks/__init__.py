"""Tasks for a robot arm: reach a goal zone with the tip."""
