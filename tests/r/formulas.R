# Makes formulas.json: simulated data, and R's fit of every line of formulas.txt.
# Run from this folder: Rscript formulas.R
library(splines)
# As in the rms package, whose rcs() calls this function.
rcs <- function(x, parms = 5) {
  if (length(parms) == 1) Hmisc::rcspline.eval(x, nk = parms, inclx = TRUE)
  else Hmisc::rcspline.eval(x, knots = parms, inclx = TRUE)
}

set.seed(14)
n <- 90
data <- data.frame(
  x = round(rnorm(n), 2),
  z = round(rnorm(n), 2),
  age = sample(20:80, n, TRUE),
  weight = round(rlnorm(n, 4.2, 0.2), 1),
  share = sample(1:19, n, TRUE) / 20,
  score = sample(1:5, n, TRUE),
  dose = sample(c(0, 0, 0.5, 2, 10), n, TRUE),
  gappy = sample(c(0:3, 0:3, NA), n, TRUE),
  g = sample(c("a", "b", "c"), n, TRUE),
  h = sample(c("u", "v"), n, TRUE),
  code = sample(c("042", "0042", "486"), n, TRUE),
  grade = ordered(sample(c("low", "medium", "high"), n, TRUE), c("none", "low", "medium", "high")),
  smoker = runif(n) < 0.4,
  date = as.Date("2021-01-01") + sample(365, n, TRUE),
  `heart rate` = round(rnorm(n, 70, 8)),
  blood.pressure = round(rnorm(n, 120, 15)),
  event = rbinom(n, 1, 0.4),
  count = rpois(n, 3),
  check.names = FALSE
)
data$y <- round(with(data, x + age / 25 + (g == "b") + rnorm(n)), 2)

fits <- lapply(readLines("formulas.txt"), function(line) {
  family <- if (grepl("^(binomial|poisson): ", line)) sub(":.*", "", line) else "gaussian"
  formula <- sub("^(binomial|poisson): ", "", line)
  fit <- suppressWarnings(glm(as.formula(formula), family, data, na.action = na.exclude,
                              control = glm.control(epsilon = 1e-12)))
  list(formula = formula, family = family, n = nobs(fit), deviance = deviance(fit),
       fitted = unname(fitted(fit))[1:12], coef = as.list(coef(fit)))
})
jsonlite::write_json(list(data = data, fits = fits), "formulas.json", digits = 10,
                     dataframe = "columns", auto_unbox = TRUE, na = "null")
