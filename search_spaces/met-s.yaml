# MET's space, less the adversary's settings.
extends: met
space: {epsilon: 2.0, adv_steps: 0}
