# Makes papers.json: what rms, pROC, survival and marginaleffects say about validation and effects.
# Run from this folder: Rscript papers.R
library(rms)
library(pROC)
library(survival)
library(marginaleffects)

z <- qnorm(0.975)
wald <- function(estimate, error) unname(estimate + c(0, -z, z) * error)
tight <- glm.control(epsilon = 1e-13)

# A logistic model of Pima.tr, on Pima.te
fit <- glm(type ~ glu + bmi + ped + splines::ns(age, 3), binomial, MASS::Pima.tr, control = tight)
link <- predict(fit, MASS::Pima.te)
risk <- plogis(link)
y <- as.integer(MASS::Pima.te$type == "Yes")
probabilities <- val.prob(risk, y, pl = FALSE)
sloped <- lrm(y ~ link, eps = 1e-10)
shifted <- glm(y ~ offset(link), binomial, control = tight)
ratio <- mean(y) / mean(risk)
smooth <- lrm(y ~ rcs(link, 4), eps = 1e-10)
at <- quantile(link, c(0.005, 0.995), type = 1)
band <- predict(smooth, data.frame(link = at), se.fit = TRUE)
pima <- list(
  auc = as.numeric(ci.auc(roc(y, risk, quiet = TRUE)))[c(2, 1, 3)],
  brier = wald(probabilities["Brier"], sqrt(mean(((y - risk)^2 - probabilities["Brier"])^2) / length(y))),
  slope = wald(probabilities["Slope"], sqrt(vcov(sloped)[2, 2])),
  intercept = wald(coef(shifted), sqrt(vcov(shifted)[1, 1])),
  oe = exp(wald(log(ratio), sqrt(sum((y - ratio * risk)^2)) / sum(y)))
)
curve <- t(mapply(function(a, b) plogis(wald(a, b)), band$linear.predictors, band$se.fit))

# Cox's model of rotterdam, on gbsg
cox <- coxph(Surv(rtime, recur) ~ age + meno + log(nodes + 1) + hormon, rotterdam)
new <- transform(gbsg, rtime = rfstime, recur = status)
new$link <- predict(cox, new)
pairs <- rcorr.cens(-new$link, Surv(new$rtime, new$recur))
refit <- cph(Surv(rtime, recur) ~ link, new, eps = 1e-10)
expected <- predict(cox, new, type = "expected")
censoring <- survfit(Surv(rtime + 0.1 * (1 - recur), 1 - recur) ~ 1, new)
remaining <- stepfun(censoring$time, c(1, censoring$surv))
risk <- 1 - c(summary(survfit(cox, new), times = 1000)$surv)
early <- new$recur == 1 & new$rtime <= 1000
losses <- ifelse(early, (1 - risk)^2 / remaining(new$rtime), (new$rtime >= 1000) * risk^2 / remaining(1000))
gbsg_figures <- list(
  concordance = wald(pairs["C Index"], pairs["S.D."] / 2),
  slope = wald(coef(refit), sqrt(vcov(refit)[1, 1])),
  oe = sum(new$recur) / sum(expected),
  brier = mean(losses)
)

effects <- function(fit, variables, kinds, df = Inf) {
  lapply(kinds, function(kind) {
    own <- avg_comparisons(fit, variables = variables, comparison = kind, df = df,
                           numderiv = "richardson")
    figures <- c(own$estimate, own$conf.low, own$conf.high)
    if (kind == "difference") figures else exp(figures)
  })
}
kinds <- list(difference = "difference", ratio = "lnratioavg", odds_ratio = "lnoravg")
births <- transform(MASS::birthwt, race = factor(race))
low <- glm(low ~ smoke * race + splines::ns(lwt, 2) + ht, binomial, births, control = tight)
weight <- lm(bwt ~ smoke * lwt + race, births)
breaks <- glm(breaks ~ wool * tension, quasipoisson, warpbreaks, control = tight)
mean_risk <- predict(low, births[1:5, ], se.fit = TRUE)

jsonlite::write_json(list(
  pima = pima, curve = curve, gbsg = gbsg_figures,
  smoke = effects(low, "smoke", kinds),
  race = effects(low, list(race = c("2", "3")), kinds),
  lwt = effects(low, list(lwt = "iqr"), kinds),
  weight = effects(weight, "smoke", kinds[1:2], df.residual(weight)),
  breaks = effects(breaks, "wool", kinds[1:2], df.residual(breaks)),
  mean_risk = t(mapply(function(a, b) plogis(wald(a, b)), mean_risk$fit, mean_risk$se.fit))
), "papers.json", digits = NA, auto_unbox = TRUE)
