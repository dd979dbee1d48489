# Times one R peer on a table with the response y, and perhaps time. Arguments: job, folder.
args <- commandArgs(TRUE)
data <- read.csv(file.path(args[2], "table.csv"))
numbers <- scan(file.path(args[2], "numbers.txt"), quiet = TRUE)
library(survival)

if (args[1] == "mice") {
  call <- function() {
    copies <- mice::mice(data, m = numbers, printFlag = FALSE)
    mice::pool(lapply(mice::complete(copies, "all"), function(own) glm(y ~ ., binomial, own)))
  }
  loadNamespace("mice")
} else if (args[1] == "coxph") {
  call <- function() coxph(Surv(time, y) ~ ., data)
  call()
} else {
  x <- as.matrix(data[setdiff(names(data), c("time", "y"))])
  y <- Surv(data$time, data$y)
  call <- function() glmnet::glmnet(x, y, "cox", lambda = numbers, cox.ties = "efron")
  call()
}

times <- c()
while (sum(times) < 2 && length(times) < 50) times <- c(times, system.time(call())[["elapsed"]])
cat("\n", median(times))
