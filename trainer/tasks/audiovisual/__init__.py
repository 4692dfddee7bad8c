"""Learning from video with sound (Owens and Efros, ECCV 2018): three tasks with one backbone."""
