about: Which columns' position codes has MET made alike?
paper: MET # Figures 2 and 5
method: met
analysis: positions
