# For prediction.py: the test log loss of cv.glmnet's lasso and ridge on each split.
suppressMessages(library(glmnet))
folder <- commandArgs(TRUE)[1]
table <- read.csv(file.path(folder, "table.csv"), stringsAsFactors = TRUE)
splits <- as.matrix(read.csv(file.path(folder, "splits.csv"), header = FALSE))
trained <- seq_len(as.integer(commandArgs(TRUE)[2]))
x <- model.matrix(y ~ ., table)[, -1]
losses <- parallel::mclapply(seq_len(nrow(splits)), function(k) sapply(1:0, function(alpha) {
  set.seed(k)
  train <- splits[k, trained]
  test <- splits[k, -trained]
  fit <- suppressWarnings(cv.glmnet(x[train, ], table$y[train], family = "binomial", alpha = alpha))
  link <- predict(fit, x[test, ], s = "lambda.min")
  -mean(plogis(link * (2 * table$y[test] - 1), log.p = TRUE))
}), mc.cores = parallel::detectCores())
cat(unlist(losses))
