# Times glmnet's lasso path. Arguments: folder, family, rows, columns, last lambda over the first.
suppressMessages(library(glmnet))
args <- commandArgs(TRUE)
file <- function(name) file.path(args[1], name)
read <- function(name) readBin(file(name), "double", file.size(file(name)) / 8)
family <- args[2]
shape <- as.integer(args[3:4])
x <- if (file.exists(file("rows"))) {
  sparseMatrix(i = read("rows") + 1, p = read("starts"), x = read("x"), dims = shape)
} else {
  matrix(read("x"), shape[1], shape[2])
}
y <- if (family == "cox") survival::Surv(read("y"), read("event")) else read("y")
fit <- function(...) glmnet(x, y, family = family, cox.ties = "efron", ...)

first <- fit(nlambda = 3, lambda.min.ratio = 0.9)$lambda[1]
lambda <- first * as.numeric(args[5])^seq(0, 1, length.out = 100)
times <- c()
while (sum(times) < 1 && length(times) < 30) {
  start <- Sys.time()
  fit(lambda = lambda)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(min(times))
