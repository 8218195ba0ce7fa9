"""Every number that steers the safety of a real machine, with its reason. docs/safety.md measures them.

A distance is a share of the parameters' ranges. A spread is the standard deviation of a logarithm.
"""

# ---- What is certified

# The chance of lying three standard deviations out, which is what the usual β of 3 accepts.
RISK = 0.00135
# No model foresees an output that is flat and then steep, so a learned one is trusted only this far from a
# reading, times √dimensions.
REACH = 0.05
# Margins that have hardly varied cannot show a lengthscale. The reach starts at this share of its length,
# and is whole once they have varied by this share of the widest.
LEAST_REACH, FULL_VARIATION = 0.4, 0.35
# A machine that has changed may be steeper than the one that the prior was learned on, so the reach shrinks.
REACH_AFTER_CHANGE = 0.55
# The gate admits the whole risk, but rays in few dimensions aim for the first share. They look for the very
# edge of the safe set all around, and so find the places where the model errs. Among many they cannot.
SEARCH_AIM, SEARCH_AIM_AMONG_MANY = 0.1, 0.3
# Among many, the aim is at least this many times the risk of the safest known setting, up to the whole risk.
SEARCH_AIM_OVER_SAFEST = 2.0
# By the time that a budget of violations is spent, the accepted risk has shrunk to this share.
RISK_AT_END_OF_BUDGET = 0.01

# ---- The prior of a learned output

# A first guess at a lengthscale, the spread around it, and how far one parameter's differs from another's.
LENGTHSCALES_PER_RANGE, LENGTHSCALE_SPREAD, RELEVANCE_SPREAD = 5, 1.0, 0.35
# Beyond this many parameters, a machine is taken to depend less on each, so that all together change it no
# more: the guess at a lengthscale grows with the root of their number. The search then follows slopes.
FEW_PARAMETERS = 4
# Whoever chooses a grid expects its neighbouring values to differ little, so a limit's lengthscale is guessed
# to be at least this many steps. A spacing coarser than this lists a few options, and says no such thing.
STEPS_PER_LENGTHSCALE, COARSEST_SPACING = 60, 0.07
# The guess at the scale counts as this many readings. So few give the first steps very heavy tails.
SCALE_FREEDOM = 2.0
# Safe samples cluster near the seed, so an output varies over its range by this many times their scatter.
SCALE_PER_SCATTER = 4.0
# The noise as a share of the scale, unless it is stated, and the spread around that.
NOISE_RATIO, NOISE_SPREAD = 0.03, 1.5
# Rates of drift, in scales per trial, with their chances. Most machines are steady.
DRIFTS = {0.0: 0.95, 0.002: 0.035, 0.01: 0.015}
# The odds that an output has kinks. If it has, this share of its forecasts miss by this many times the usual,
# and its tails are those of a t with so few degrees of freedom.
KINK_ODDS, KINK_SHARE, KINK_SPREAD, KINK_FREEDOM = 0.3, 0.1, 3.0, 4.0
# Predictions leave out a limit's least likely GPs, up to this weight in all: far below any usual risk.
NEGLIGIBLE_WEIGHT = 5e-5

# ---- Simulators and earlier machines

# The chance that a source describes an output, before any reading. Below the second, it has been found wrong.
FIRST_TRUST, LOST_TRUST = 0.3, 0.01
# A source's changes may be too large or too small by a power of this step. Each step costs this in log odds.
SOURCE_FACTOR_STEP, SOURCE_FACTOR_COST = 1.45, 1.0

# ---- Readings that the model does not take at face value

# A reading this many standard deviations from its prediction has a chance below one in a million.
SURPRISE = 5.0
# Readings at fewer settings than this say too little of an objective's scale to call any surprising.
READINGS_FOR_SCALE = 4
# A reading this many noise deviations beyond a limit has clearly broken it.
CLEAR_BREACH = 3.0
# A check fails if it differs by this many noise deviations from the last reading at its setting. The
# prediction alone is not enough, because a learned prior can excuse almost anything as drift.
CLEARLY_DIFFERENT = 12.0
# Finding a boundary seldom takes more failures in a row than this, so the machine itself is then checked.
FAILURES_BEFORE_CHECK = 3
# Trials this near may show one feature of the machine.
NEARBY = 0.1
# Surprising bad news within this many of the widest margins is a kink, once a check has ruled out a change.
KINK_MARGINS = 3.0
# A surprise of more scales than this is confirmed only by a repeat, since a neighbour may be a glitch too.
PLAUSIBLE_SCALES = 10.0
# An objective that falls this many times further than is usual stands for a failure, and measures nothing.
PENALTY = 1e4
# Equal readings in a row are checked once their chance falls below this, shared among the outputs. A sensor
# is frozen once the checks' chance does. A floor can pass that test too, so checks stop after this many.
UNLIKELY_REPEATS, MOST_CHECKS = 0.01, 3
# A repeat that lies further into its forecast's tail than this counts against the sensor.
UNUSUAL_TAIL = 0.1
# A bar covers this much around its setting. Barring one exact value would not bar the value next to it.
NEIGHBOURHOOD = 0.01

# ---- Trips, which may be chance or may lie beyond a boundary. These odds were tuned on the rigs.

# The odds of a boundary behind a lone trip, for each range's length in which it could lie.
BOUNDARY_ODDS = 1.8
# The chances that a boundary is flat, or encloses a hole of some radius.
RADII = {float("inf"): 0.8, 0.15: 0.12, 0.04: 0.08}
# The factor on those odds for surprising bad news, which is less often chance than a trip is.
NEWS_ODDS = 4.0
# The factor on those odds for another trip that the boundary explains. Bad news says less about
# where a boundary runs.
EXPLAINED_TRIP, EXPLAINED_NEWS = 2000.0, 20.0
# The factor for one that it does not explain, which suggests failures by chance; and the least for all such.
UNEXPLAINED, ALL_UNEXPLAINED = 0.1, 0.003
# The accepted chance of lying beyond a boundary. The best setting is run many times, so it must be surer.
TRIP_RISK, TRIP_RISK_OF_BEST = 0.015, 5e-4
