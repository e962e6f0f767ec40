# Time one mixed-model fit, reporting as benchmarks/stopwatch.py does: Rscript time_fit.R ENGINE CSV FIXED GROUPS FAMILY
arguments <- commandArgs(trailingOnly = TRUE)
engine <- arguments[1]
frame <- read.csv(arguments[2], stringsAsFactors = TRUE)
groups <- strsplit(arguments[4], ",")[[1]]
frame[groups] <- lapply(frame[groups], factor)
model <- reformulate(c(arguments[3], sprintf("(1 | %s)", groups)), response = "y")

report <- function(json) {
  cat("\n@report ", json, "\n", sep = "")
  flush(stdout())
}
peak_megabytes <- function() {
  as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) / 1024
}

suppressMessages(library(if (engine == "lmer") "lme4" else "glmmTMB", character.only = TRUE))
report('{"started": true}')
elapsed <- system.time(if (engine == "lmer") lmer(model, frame) else glmmTMB(model, frame, family = arguments[5]))
report(sprintf('{"seconds": %f, "megabytes": %f}', elapsed[["elapsed"]], peak_megabytes()))
