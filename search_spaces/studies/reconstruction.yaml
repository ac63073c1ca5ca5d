about: Does a column rebuild best those whose position codes are like its own?
paper: MET # A.7
method: met
analysis: reconstruction
