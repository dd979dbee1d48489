# Makes counts.json: what glm and glmnet say about counts with exposures, and about trials.
# Run from this folder: Rscript counts.R
library(glmnet)

figures <- function(fit) {
  list(estimate = as.list(coef(fit)), std_error = as.list(sqrt(diag(vcov(fit)))),
       deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit), bic = BIC(fit),
       fitted = fitted(fit), drop1 = na.omit(drop1(fit, test = "LRT")$LRT))
}
path <- function(...) {
  fit <- glmnet(..., nlambda = 15, lambda.min.ratio = 0.005, control = list(thresh = 1e-16))
  list(lam = fit$lambda, coef = t(as.matrix(coef(fit))))
}
tight <- glm.control(epsilon = 1e-13)
unordered <- function(data) {
  data[] <- lapply(data, function(x) if (is.factor(x)) factor(x, ordered = FALSE) else x)
  data
}

cars <- unordered(MASS::Insurance)
cancer <- unordered(esoph)
scores <- data.matrix(cancer[1:3])
counts <- cbind(cancer$ncontrols, cancer$ncases)

results <- list(
  insurance = figures(glm(Claims ~ District + Group + Age + offset(log(Holders)), poisson, cars,
                          control = tight)),
  esoph = figures(glm(cbind(ncases, ncontrols) ~ agegp + alcgp + tobgp, binomial, cancer,
                      control = tight)),
  esoph_offset = figures(glm(cbind(ncases, ncontrols) ~ agegp + alcgp + offset(scores[, 3] / 2),
                             binomial, cancer, control = tight)),
  insurance_path = path(data.matrix(cars[1:3]), cars$Claims, "poisson", offset = log(cars$Holders)),
  esoph_path = path(scores, counts, "binomial"),
  esoph_offset_path = path(scores[, 1:2], counts, "binomial", offset = scores[, 3] / 2),
  levels = lapply(c(cars[1:3], cancer[1:3]), levels)
)
jsonlite::write_json(results, "counts.json", digits = 12, auto_unbox = TRUE)
