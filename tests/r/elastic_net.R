# Makes elastic_net.json: glmnet's paths with a mix, factors and signs, and cv.glmnet's choices.
# Run from this folder: Rscript elastic_net.R
library(glmnet)

tight <- list(thresh = 1e-20, maxit = 1e8)
path <- function(x, y, family, alpha, ...) {
  lam <- 2^seq(2, -7)
  fit <- glmnet(as.matrix(x), y, family, alpha = alpha, lambda = lam, control = tight, ...)
  list(lam = lam, coef = t(as.matrix(coef(fit))))
}
pima <- MASS::Pima.tr
events <- pima$type == "Yes"
boston <- MASS::Boston
quakes <- datasets::quakes
veteran <- survival::veteran
times <- survival::Surv(veteran$time, veteran$status)
mixes <- function(...) lapply(c("0" = 0, "0.3" = 0.3), function(alpha) path(..., alpha = alpha))

folds <- pmin(pima$npreg, 5) + 1
lam <- 2^seq(-1, -8, by = -0.25)
chosen <- cv.glmnet(as.matrix(pima[2:7]), events, family = "binomial", alpha = 0.5, lambda = lam,
                    foldid = folds, control = tight)

results <- list(
  binomial = mixes(pima[1:7], events, "binomial"),
  gaussian = mixes(boston[1:13], boston$medv, "gaussian"),
  poisson = mixes(quakes[1:4], quakes$stations, "poisson"),
  cox = mixes(veteran[c("trt", "karno", "diagtime", "age")], times, "cox", cox.ties = "efron"),
  # glmnet rescales the factors to a mean of 1, which these have.
  factors = path(pima[1:7], events, "binomial", 0.3, penalty.factor = c(0, 2, 1, 1, 0.5, 1.5, 1)),
  signs = path(boston[1:13], boston$medv, "gaussian", 0.3,
               lower.limits = ifelse(names(boston)[1:13] %in% c("dis", "rm"), 0, -Inf),
               upper.limits = ifelse(names(boston)[1:13] == "rad", 0, Inf)),
  folds = list(lam = lam, cv = chosen$cvm, cv_se = chosen$cvsd, least = chosen$lambda.min,
               within = chosen$lambda.1se)
)
jsonlite::write_json(results, "elastic_net.json", digits = 12, auto_unbox = TRUE)
