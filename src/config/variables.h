/* References to the environment, written ${NAME}, in the text of a settings file. */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

/*
 * Appends the text with each reference replaced, and each "$${" as a plain "${". A variable's value
 * is not searched for references. On failure `out` still gets the text, without the bad references.
 */
bool variables_expand(struct slice text, struct buffer *out, struct problem *problem);

/* Whether the whole text is a reference that nothing has expanded: ${NAME}, $(NAME) or $NAME. */
bool variables_is_reference(struct slice text);
