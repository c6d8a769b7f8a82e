"""What a controller is asked to do: episodes, simulators and costs."""
