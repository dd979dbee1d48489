"""The kinds of data on which the audit checks each promise."""

from benchmarks.studies import (
    BETA_TRIALS,
    CENSORED,
    CLUSTERS,
    DESIGNED,
    FEW_CLUSTERS,
    GAMMA_COUNTS,
    GAPS,
    LUMPY_COUNTS,
    RATES,
    SURVEY,
    TRIALS,
    WEIGHTED_CLUSTERS,
    Cell,
)

NOTHING, WEAK, STRONG, MANY = "nothing", "one weak", "three strong", "many weak"
MIDDLING = "many middling"
BINOMIAL, GAUSSIAN, POISSON = "binomial", "gaussian", "poisson"
HEAVY, UNEQUAL = "heavy tails", "unequal errors"
MEASURED = (GAUSSIAN, HEAVY, UNEQUAL)
SHAPES = [(14, 24), (24, 22), (100, 50), (100, 98), (100, 300), (300, 25), (2000, 70)]
OTHER_COLUMNS = [
    *((100, 98, kind) for kind in ("correlated", "rare", "factors")),
    *((300, 25, kind) for kind in ("correlated", "rare", "factors")),
    (2000, 70, "rare"),
    (100, 14, "pairs"),
    (300, 7, "pairs"),
    (100, 55, "attrition"),
    (300, 22, "credit"),
    (300, 13, "boston"),
]


def crossed(tables, truths, responses):
    """Strong effects in the two smallest shapes are for a continuous response only."""
    return [
        Cell(rows, columns, truth, response, *kind)
        for rows, columns, *kind in tables
        for truth in truths
        for response in responses
        if not (rows < DESIGNED and truth == STRONG and response not in MEASURED)
    ]


def studies(rows, columns, truths, kind="independent"):
    """Every way in which real rows depart from a simple random sample of one family."""
    return [
        Cell(rows, columns, truth, response, kind, sampling)
        for truth in truths
        for response, sampling in [
            *((response, "") for response in (GAMMA_COUNTS, LUMPY_COUNTS, BETA_TRIALS)),
            *((response, CLUSTERS) for response in (BINOMIAL, GAUSSIAN)),
            *((response, FEW_CLUSTERS) for response in (BINOMIAL, GAUSSIAN)),
            *((response, SURVEY) for response in (BINOMIAL, GAUSSIAN)),
            (BINOMIAL, WEIGHTED_CLUSTERS),
            *((response, GAPS) for response in (BINOMIAL, GAUSSIAN)),
            *((CENSORED, sampling) for sampling in ("", CLUSTERS, SURVEY, GAPS)),
        ]
    ]


def resampled(rows, columns, truths):
    """Fewer of those, for the procedures that take a hundred fits."""
    return [
        cell
        for cell in studies(rows, columns, truths)
        if not cell.sampling
        or cell.response == BINOMIAL
        or (cell.response, cell.sampling) == (GAUSSIAN, CLUSTERS)
    ]


SELECTION_CELLS = [
    *studies(300, 25, [NOTHING, STRONG]),
    *studies(100, 98, [NOTHING]),
    *crossed([(100, 40), (100, 98)], [STRONG], [CENSORED]),
    Cell(100, 40, NOTHING, CENSORED),
    *crossed([(100, 300), (300, 25, "rare")], [NOTHING], [CENSORED]),
    *crossed(SHAPES + OTHER_COLUMNS, [NOTHING, STRONG], [GAUSSIAN, BINOMIAL]),
    *crossed([(14, 24), (100, 98), (100, 300), (300, 25)], [NOTHING, STRONG], [POISSON, HEAVY]),
    *crossed([(100, 98), (300, 25), (100, 98, "rare")], [NOTHING], [UNEQUAL]),
    *crossed([(100, 98, "rare"), (100, 98, "factors")], [NOTHING], [POISSON, HEAVY]),
    *crossed([(12, 8, "pairs")], [NOTHING], [GAUSSIAN, BINOMIAL]),
    *crossed([(14, 24), (100, 98), (300, 25)], [NOTHING, STRONG], [RATES, TRIALS]),
]
WEAK_CELLS = crossed([(24, 22), (100, 50), (300, 25)], [WEAK, MANY], [GAUSSIAN, BINOMIAL])
SCREEN_CELLS = [
    *(
        cell
        for cell in studies(300, 25, [NOTHING])
        if cell.response != CENSORED and cell.sampling != GAPS
    ),
    *(
        cell
        for cell in studies(300, 25, [NOTHING], "rare")
        if cell.response != CENSORED and cell.sampling != GAPS
    ),
    *crossed(SHAPES + OTHER_COLUMNS, [NOTHING], [BINOMIAL]),
    *crossed([(24, 22), (100, 50), (300, 25), (300, 25, "rare")], [NOTHING], [HEAVY, POISSON]),
    *crossed([(100, 50), (300, 25), (2000, 70, "rare")], [STRONG, MANY], [BINOMIAL]),
    *crossed([(14, 24), (300, 25)], [NOTHING], [TRIALS]),
]
GLM_CELLS = [
    *studies(300, 6, [STRONG]),
    *studies(300, 25, [WEAK]),
    Cell(300, 25, STRONG, CENSORED),
    Cell(300, 10, WEAK, CENSORED, "rare"),
    Cell(100, 50),
    *crossed([(300, 25), (2000, 70)], [NOTHING, STRONG, MANY], [BINOMIAL]),
    *crossed([(24, 22), (100, 98), (300, 25)], [STRONG], [GAUSSIAN, HEAVY]),
    *crossed([(100, 50), (300, 25)], [STRONG, MANY], [POISSON]),
    *crossed([(300, 25, kind) for kind in ("correlated", "rare", "factors")], [WEAK], [BINOMIAL]),
    *crossed([(300, 22, "credit"), (300, 13, "boston")], [WEAK], [BINOMIAL, POISSON]),
    *crossed([(100, 50), (300, 25)], [STRONG], [RATES, TRIALS]),
]
INFER_CELLS = [
    *studies(300, 6, [WEAK]),
    *studies(300, 32, [STRONG]),
    *crossed([(300, 25)], [STRONG], [GAMMA_COUNTS, LUMPY_COUNTS, BETA_TRIALS]),
    *crossed([(24, 22)], [NOTHING, STRONG], [GAUSSIAN, HEAVY]),
    *crossed([(100, 50), (300, 25)], [NOTHING, STRONG, MANY], [GAUSSIAN, BINOMIAL]),
    *crossed([(100, 300)], [STRONG, "six strong"], [BINOMIAL]),
    # Many effects lie near the search's threshold, where one lucky idle term can steer it.
    *crossed([(200, 150)], [MIDDLING], [BINOMIAL, GAUSSIAN, CENSORED]),
    *crossed([(200, 120, "correlated")], [MIDDLING], [BINOMIAL, CENSORED]),
    *crossed([(100, 80), (150, 120)], [MANY], [TRIALS]),
    *crossed([(300, 25, "skewed"), (100, 50, "skewed")], [STRONG], [GAUSSIAN, UNEQUAL]),
    Cell(100, 150, "six strong", BINOMIAL, "correlated"),
    *crossed([(2000, 70), (2000, 70, "rare")], [MANY], [BINOMIAL]),
    *crossed(OTHER_COLUMNS[:3], [STRONG], [BINOMIAL]),
    *crossed(OTHER_COLUMNS[3:6] + OTHER_COLUMNS[8:], [STRONG], [GAUSSIAN, BINOMIAL]),
    *crossed([(300, 25, "correlated"), (300, 60, "common")], [MANY], [GAUSSIAN, BINOMIAL]),
    *crossed([(100, 50), (300, 25)], [STRONG, MANY], [POISSON, TRIALS, CENSORED]),
    *crossed([(300, 25), (300, 25, "rare")], [WEAK], [BINOMIAL, HEAVY, UNEQUAL, RATES, CENSORED]),
]
FDR_CELLS = [
    *crossed([(100, 50), (300, 25), (300, 25, "correlated")], [NOTHING, STRONG, MANY], [BINOMIAL]),
    *crossed([(24, 22), (100, 300)], [NOTHING, STRONG], [GAUSSIAN]),
    *crossed([(300, 25)], [NOTHING, STRONG, MANY], [POISSON, TRIALS, GAMMA_COUNTS, BETA_TRIALS]),
    *crossed([(300, 25, "rare"), (300, 25, "factors"), (300, 22, "credit")], [WEAK], [BINOMIAL]),
]
PREDICTION_CELLS = [
    *crossed([(300, 25)], [NOTHING], [BINOMIAL, GAUSSIAN, POISSON, CENSORED]),
    *crossed([(100, 300)], [NOTHING], [BINOMIAL, GAUSSIAN]),
    *crossed([(300, 25, "rare"), (300, 13, "boston")], [NOTHING], [BINOMIAL]),
    *(Cell(300, 25, sampling=sampling) for sampling in (CLUSTERS, SURVEY)),
]
SPLIT_CELLS = {
    ("scad",): [
        *resampled(300, 6, [WEAK]),
        *crossed([(24, 22), (100, 300)], [NOTHING, STRONG], [GAUSSIAN]),
        *crossed([(300, 25)], [NOTHING, STRONG, MANY], [BINOMIAL]),
        Cell(100, 50, STRONG),
        *crossed([(300, 25)], [WEAK], [POISSON, RATES, TRIALS]),
        Cell(100, 300, STRONG, BINOMIAL, "correlated"),
        Cell(2000, 70, WEAK),
        Cell(300, 25, MANY, GAUSSIAN, "correlated"),
        Cell(300, 25, WEAK, BINOMIAL, "factors"),
        Cell(300, 25, NOTHING, HEAVY, "rare"),
        Cell(300, 7, STRONG, GAUSSIAN, "pairs"),
        Cell(300, 13, STRONG, BINOMIAL, "boston"),
    ],
    ("glm",): [
        Cell(300, 25, WEAK, UNEQUAL),
        Cell(300, 25, NOTHING, UNEQUAL, "rare"),
        Cell(300, 10, NOTHING, BINOMIAL, "rare"),
    ],
    ("stepwise",): [Cell(300, 25, STRONG, UNEQUAL, "correlated")],
    ("su", "glm"): [Cell(100, 50)],
}
VALIDATE_CELLS = {
    ("scad",): [
        # A dozen clusters are far short of the 300 rows from which this is promised.
        *(cell for cell in resampled(300, 10, [STRONG]) if cell.sampling != FEW_CLUSTERS),
        *crossed([(300, 25), (2000, 70)], [NOTHING, STRONG], [BINOMIAL]),
        *crossed([(300, 25)], [WEAK, MANY], [BINOMIAL]),
        *crossed([(300, 25)], [STRONG], [GAUSSIAN, POISSON, RATES, TRIALS]),
        Cell(300, 25, STRONG, BINOMIAL, "correlated"),
        Cell(300, 7, STRONG, BINOMIAL, "pairs"),
        Cell(300, 13, STRONG, BINOMIAL, "boston"),
    ],
    ("glm",): [
        *crossed([(300, 25)], [NOTHING, STRONG, MANY], [BINOMIAL]),
        Cell(300, 25, sampling=CLUSTERS),
    ],
    ("lasso",): [Cell(300, 25, STRONG)],
    ("su", "glm"): crossed([(300, 25)], [NOTHING, STRONG], [BINOMIAL]),
    ("stepwise", "best_subset"): [Cell(300, 25, STRONG)],
}
STABILITY_CELLS = [
    *resampled(300, 10, [NOTHING]),
    *crossed([(24, 22), (100, 300)], [NOTHING], [GAUSSIAN]),
    *crossed([(100, 98), (300, 25)], [NOTHING, STRONG], [BINOMIAL]),
    Cell(300, 25, STRONG, GAUSSIAN, "correlated"),
    Cell(300, 25, NOTHING, HEAVY, "rare"),
    Cell(300, 25, MANY, POISSON, "factors"),
    *crossed([(300, 25)], [NOTHING], [RATES, TRIALS]),
]
