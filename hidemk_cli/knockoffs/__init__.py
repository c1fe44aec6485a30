"""Groups, the SCIT loop, its samplers, and the folder that holds the copies."""
