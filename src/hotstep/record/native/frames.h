/* CPython's private frame layout, which only compiles as C. The core reads frames directly
 * because operators arrive without the GIL, and because a frame object costs an allocation. */
#pragma once

#include <Python.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct _PyInterpreterFrame Frame;

extern const size_t hotstep_instruction_offset; /* of the pointer to the running instruction */
extern const size_t hotstep_code_offset;
extern const size_t hotstep_frame_data_offset; /* in a PyFrameObject, of its Frame pointer */

/* The innermost started frame of a thread, and the started frame that called a frame. */
Frame *hotstep_current_frame(PyThreadState *thread);
Frame *hotstep_calling_frame(Frame *frame);

/* The running instruction as PyCode_Addr2Line takes it. Needs no GIL on the frame's own thread. */
int hotstep_frame_offset(Frame *frame);

/* A borrowed argument of a started frame, or NULL if it was deleted. */
PyObject *hotstep_frame_argument(Frame *frame, int index);

#ifdef __cplusplus
}
#endif
