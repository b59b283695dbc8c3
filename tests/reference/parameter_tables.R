# Writes parameter_tables/: item tables as mirt 1.46.1 and TAM 4.3-25 print them, and the curves that they stand for.
library(mirt)
library(TAM)
set.seed(1)
theta <- matrix(rnorm(2000))
steps <- matrix(c(0, .5, -.3, NA, 0, 1, .8, -.5, 0, .2, -.6, NA), 3, byrow = TRUE)
responses <- cbind(
  simdata(rep(1.3, 4), seq(-1, 1, length = 4), 2000, "dich", guess = c(.2, .2, 0, 0), Theta = theta),
  simdata(rep(1, 3), steps, 2000, "gpcm", Theta = theta)
)
colnames(responses) <- paste0("I", 1:7)
dir.create("parameter_tables")
save_as <- function(table, name) write.csv(table, file.path("parameter_tables", paste0(name, ".csv")))

# Each *_curves table has a row for each item: its probability of each score at theta = 0.6.
fit <- mirt(responses, 1, c("3PL", "3PL", "2PL", "2PL", "graded", "gpcm", "gpcm"), verbose = FALSE)
save_as(coef(fit, simplify = TRUE)$items, "mirt_intercepts")
save_as(coef(fit, simplify = TRUE, IRTpars = TRUE)$items, "mirt_locations")
save_as(t(sapply(1:7, function(j) c(probtrace(extract.item(fit, j), matrix(0.6)), 0, 0)[1:4])), "mirt_curves")

tight <- list(conv = 1e-8, convD = 1e-10, maxiter = 20000)  # TAM's curves are one iteration older than its tables
tam_curves <- function(fit) IRT.irfprob(fit)[, , which.min(abs(attr(IRT.irfprob(fit), "theta") - 0.6))]
fit <- tam.mml.2pl(responses, irtmodel = "GPCM", control = tight, verbose = FALSE)
save_as(fit$item, "tam_intercepts")
save_as(fit$item_irt, "tam_locations")
save_as(tam_curves(fit), "tam_curves")
fit <- tam.mml.3pl(responses[, 1:4], est.guess = c(1, 2, 0, 0), guess = c(.2, .2, 0, 0), verbose = FALSE)
save_as(fit$item, "tam3pl_intercepts")
save_as(tam_curves(fit), "tam3pl_curves")
