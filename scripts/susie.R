# Fine-maps each locus from its z-scores and its in-sample LD, for compare.py.
# Arguments: a table with LOCUS and Z; the loci's LD matrices as doubles; the samples; the effects a locus; the output.
suppressMessages(library(susieR))
given <- commandArgs(trailingOnly = TRUE)
table <- read.delim(given[1])
matrices <- file(given[2], "rb")
found <- lapply(split(seq_len(nrow(table)), table$LOCUS), function(rows) {
  ld <- matrix(readBin(matrices, "double", length(rows)^2), length(rows))
  fit <- suppressWarnings(suppressMessages(susie_rss(
    table$Z[rows], ld, n = as.integer(given[3]), L = as.integer(given[4]), estimate_residual_variance = TRUE
  )))
  do.call(rbind, lapply(which(fit$V > 1e-9), function(effect) data.frame(
    EFFECT = paste(rows[1], effect), ROW = rows - 1, ALPHA = fit$alpha[effect, ],
    IN_SET = seq_along(rows) %in% fit$sets$cs[[paste0("L", effect)]]
  )))
})
write.table(do.call(rbind, found), given[5], sep = "\t", quote = FALSE, row.names = FALSE)
