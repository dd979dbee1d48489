# Makes references.json: simulated data, and what glmnet, logistf and base R say about them.
# Run from this folder: Rscript references.R
library(glmnet)
library(logistf)
set.seed(20)
n <- 80
x <- round(matrix(rnorm(n * 6), n) + 0.6 * rnorm(n), 2)
colnames(x) <- paste0("x", 1:6)
eta <- drop(x %*% c(1, -0.8, 0.5, 0, 0, 0))
data <- data.frame(
  x,
  g = sample(c("a", "b", "c"), n, TRUE),
  binomial = rbinom(n, 1, plogis(eta - 0.5)),
  gaussian = round(3 * (eta + rnorm(n)) + 10, 2),
  poisson = rpois(n, exp(0.5 * eta + 0.3))
)
data$rare <- as.integer(data$binomial == 1 & seq_len(n) %% 9 == 0)

lasso <- lapply(c(binomial = "binomial", gaussian = "gaussian", poisson = "poisson"), function(family) {
  fit <- glmnet(x, data[[family]], family = family, nlambda = 12, lambda.min.ratio = 0.01,
                control = list(thresh = 1e-14))
  list(lam = fit$lambda, coef = t(as.matrix(coef(fit))))
})

firth <- lapply(c("binomial ~ x1 + x2 + g", "binomial ~ x1 + rare + g"), function(formula) {
  tight <- logistf.control(xconv = 1e-9, gconv = 1e-9, lconv = 1e-9, maxit = 200)
  fit <- logistf(as.formula(formula), data, control = tight,
                 plcontrol = logistpl.control(xconv = 1e-9, lconv = 1e-9, maxit = 500))
  list(formula = formula, estimate = coef(fit), std_error = sqrt(diag(vcov(fit))),
       conf_low = fit$ci.lower, conf_high = fit$ci.upper, p_value = fit$prob)
})

formulas <- c(
  "x1 * g", "x1:g", "g / x1", "(x1 + x2 + g)^2", "x1 + I(x1^2)", "poly(x1, 3) + scale(x2)",
  "factor(poisson > 1) + log(abs(x3) + 1)", "x1 + x2 %in% g", "bs(x1, df = 5)",
  "I(x1 > 0 & g == 'a') + relevel(factor(g), ref = 'c')", "(x1 + x2 + x3)^3 - x1:x2"
)
library(splines)
linear <- lapply(formulas, function(right) {
  fit <- lm(as.formula(paste("gaussian ~", right)), data)
  list(right = right, aic = AIC(fit), bic = BIC(fit), fitted = fitted(fit)[1:5])
})

jsonlite::write_json(list(data = data, lasso = lasso, firth = firth, linear = linear),
                     "references.json", digits = 10, dataframe = "columns", auto_unbox = TRUE)
