# Makes claims.json: simulated data, and R's side of each row of docs/coming-from-r.md.
# Run from this folder: Rscript claims.R
library(glmnet)
set.seed(4)
n <- 200
x <- round(matrix(rnorm(n * 5), n) + 0.5 * rnorm(n), 2)
colnames(x) <- paste0("x", 1:5)
eta <- drop(x %*% c(1, -0.7, 0.35, 0, 0))
d <- data.frame(
  x,
  g = sample(c("a", "b", "c"), n, TRUE),
  rare = sample(c("p", "q", "r"), n, TRUE, c(0.92, 0.05, 0.03)),
  flag = rbinom(n, 1, 0.04),
  score = sample(3:15, n, TRUE),
  w = sample(1:4, n, TRUE),
  fold = rep(1:10, n / 10),
  y = rbinom(n, 1, plogis(eta)),
  z = round(eta + rnorm(n), 2),
  stringsAsFactors = TRUE
)
tight <- glm.control(epsilon = 1e-13)
exact <- list(thresh = 1e-15)
criteria <- function(fit) list(coef = coef(fit), aic = AIC(fit), bic = BIC(fit))
path <- function(fit) list(lam = fit$lambda, coef = t(as.matrix(coef(fit))))
lasso <- function(x, ...) glmnet(x, d$y, "binomial", nlambda = 6, lambda.min.ratio = 0.02, control = exact, ...)
terms_of <- function(fit) attr(terms(fit), "term.labels")

logistic <- glm(y ~ x1 + x2 + g, binomial, d, control = tight)
linear <- lm(z ~ x1 + x2 + g, d)
full <- glm(y ~ x1 + x2 + x3 + x4 + x5 + g, binomial, d)
repeated <- d[rep(1:n, d$w), ]
firth <- logistf::logistf(y ~ x1 + x2 + g, d)
validated <- cv.glmnet(x, d$y, family = "binomial", foldid = d$fold)
best <- bestglm::bestglm(data.frame(x, y = d$y), binomial, IC = "BIC")
classes <- data.frame(d[c("g", "rare")], score = factor(d$score), y = factor(d$y))
pearson <- function(x) suppressWarnings(chisq.test(x, d$y, correct = FALSE))[c("statistic", "p.value")]

results <- list(
  data = d,
  logistic = c(criteria(logistic), list(
    confint = suppressMessages(confint(logistic)),
    drop1 = drop1(logistic, test = "LRT")[-1, c("LRT", "Pr(>Chi)")],
    response = predict(logistic, d[1:5, ], type = "response"),
    default = predict(logistic, d[1:5, ]),
    tidy = broom::tidy(logistic, exponentiate = TRUE),
    glance = broom::glance(logistic),
    augment = broom::augment(logistic)[1:5, c(".fitted", ".resid")],
    residual = residuals(logistic, "response")[1:5]
  )),
  linear = c(criteria(linear), list(drop1 = drop1(linear, test = "F")[-1, c("Df", "F value", "Pr(>F)")])),
  weighted = list(
    y = criteria(glm(y ~ x1, binomial, d, weights = w)),
    z = criteria(lm(z ~ x1, d, weights = w))
  ),
  repeated = list(y = criteria(glm(y ~ x1, binomial, repeated)), z = criteria(lm(z ~ x1, repeated))),
  step = terms_of(step(full, trace = 0)),
  firth = list(coef = coef(firth), low = firth$ci.lower, high = firth$ci.upper),
  lasso = path(lasso(x)),
  kept = path(lasso(x, penalty.factor = c(1, 1, 1, 0, 0))),
  cv = list(lam = validated$lambda, deviance = validated$cvm, least = validated$lambda.min),
  bestglm = list(terms = terms_of(best$BestModel), bic = best$BestModels$Criterion),
  too_many = tryCatch(
    bestglm::bestglm(data.frame(matrix(rnorm(n * 16), n), y = d$y), binomial),
    error = conditionMessage
  ),
  su = FSelector::symmetrical.uncertainty(y ~ ., classes)[[1]],
  gain = FSelector::information.gain(y ~ ., classes)[[1]],
  pearson = list(g = pearson(d$g), score = pearson(d$score), rare = pearson(d$rare)),
  fisher = lapply(d[c("flag", "rare", "g")], function(x) fisher.test(x, d$y)$p.value)
)
jsonlite::write_json(results, "claims.json", digits = 11, dataframe = "columns", auto_unbox = TRUE)
