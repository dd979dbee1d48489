# Times one R peer on a ready-made matrix. Arguments: job, folder, rows, columns.
args <- commandArgs(TRUE)
file <- function(name) file.path(args[2], name)
read <- function(name) readBin(file(name), "double", file.size(file(name)) / 8)
x <- matrix(read("x"), as.integer(args[3]), as.integer(args[4]))
y <- read("y")
lam <- read("lam")

if (args[1] == "praznik") {
  factors <- as.data.frame(lapply(seq_len(ncol(x)), function(j) factor(as.integer(x[, j]))))
  classes <- factor(as.integer(y))
  call <- function() praznik::miScores(factors, classes, threads = 1)
} else {
  call <- function() glmnet::cv.glmnet(x, y, family = "binomial", lambda = lam, nfolds = 10)
}

invisible(call())
times <- c()
while (sum(times) < 2 && length(times) < 50) {
  start <- Sys.time()
  call()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(median(times))
