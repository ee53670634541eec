/** The form of the names of policies, credentials and secrets. */
export const NAME = /^[A-Za-z\d][\w.-]{0,63}$/;
export const NAME_FIX = 'Use up to 64 letters, digits, ".", "_" and "-", starting with a letter or a digit.';
